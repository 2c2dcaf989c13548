"""The analyst's side: estimates that know only what was published, and allow for it."""
