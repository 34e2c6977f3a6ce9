"""Getting images, and the cache of their unpacked layers."""
