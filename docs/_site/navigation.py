"""The sidebar, from the home page's tables, so that the pages can stay plain Markdown."""

import re

PAGE = re.compile(r"^\| \[(.+?)\]\(([\w-]+)\.md\) \|", re.MULTILINE)


def toctree(entries, caption=""):
    """A hidden table of contents."""
    options = [":hidden:", *[f":caption: {caption}"] * bool(caption)]
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def add_sidebar(app, page, source):
    """Each section of the home page is a group, and each row of its table is a page."""
    if page != app.config.root_doc:
        return
    opening, *sections = source[0].split("\n## ")
    for section in sections:
        if entries := [f"{title} <{name}>" for title, name in PAGE.findall(section)]:
            opening += toctree(entries, section.partition("\n")[0])
    source[0] = "\n## ".join([opening, *sections])


def setup(app):
    app.connect("source-read", add_sidebar)
