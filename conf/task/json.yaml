# A JSON value; task.schema may name a JSON Schema file.
name: json
