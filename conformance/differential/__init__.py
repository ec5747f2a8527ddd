"""Run the same thing on stock and with the plugin, and compare what can be observed."""
