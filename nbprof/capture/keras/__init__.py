"""Following Keras, whichever framework it runs on."""
