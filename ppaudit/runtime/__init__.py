"""What any program needs: files, the cache, workers, progress, plugins and errors."""

VERSION = "0.2.0"
