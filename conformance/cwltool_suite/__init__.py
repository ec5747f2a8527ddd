"""cwltool's own tests, with the plugin on."""
