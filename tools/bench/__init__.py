"""Times Sirocco beside its peers. Run it with `tools/dev bench`."""
