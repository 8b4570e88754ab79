"""The classes that `import asrpipe` offers. The commands are thin layers over them."""
