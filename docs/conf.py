"""How Sphinx builds the manual: `sphinx-build -W docs site`."""

import sys
from pathlib import Path

import offstat

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project, release = "offstat", offstat.__version__
extensions = ["myst_parser", "navigation", "reference"]
nitpicky = True

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 4
smartquotes = False  # it would turn the hyphens of an option into a dash
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"offstat {release}"
html_static_path = ["_site/manual.css"]
html_css_files = ["manual.css"]
html_show_copyright = html_show_sphinx = html_copy_source = False
html_show_search_summary = False  # a page that is opened from disk may not fetch another
