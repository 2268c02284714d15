"""What lies around the package: files, signals and the installed TVM."""
