"""Stock as an oracle for what is lost: one seeded scene runs on stock and with the plugin."""
