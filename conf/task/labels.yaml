# One of the labels found in the data; also reports macro-F1.
name: labels
