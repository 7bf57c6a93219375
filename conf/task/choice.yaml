# One of several options, by letter or by text.
name: choice
