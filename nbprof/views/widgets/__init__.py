"""The views that talk to a running kernel. Nothing else imports ipywidgets."""
