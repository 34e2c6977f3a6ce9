"""The Python face of the Rust transport, and the frames of a control connection."""
