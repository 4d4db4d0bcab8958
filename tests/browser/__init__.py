"""The JavaScript client and the console, in Chromium and Node."""
