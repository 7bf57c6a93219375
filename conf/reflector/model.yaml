# Another local model, named by reflector.name.
kind: model
