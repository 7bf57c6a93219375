# The smallest model that writes true lessons. It is too small to write practice.
kind: model
name: ibm-granite/granite-4.0-350m
temperature: 0.2
