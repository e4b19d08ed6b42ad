# An object for the operator in operator.yaml to work on.
apiVersion: example.com/v1
kind: Database
metadata: {name: orders}
