"""What docs/results.md needs beside `rft train`."""
