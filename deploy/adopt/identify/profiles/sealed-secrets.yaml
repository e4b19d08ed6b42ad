read: The controller of 0.36.6. It sets no finalizer, and with --old-gc-behavior it deletes the Secret of a SealedSecret
  that vanishes.
run: 0.36.6 from this profile's output, as a Pod.
images: [sealed-secrets-controller]
objects: [sealedsecrets.bitnami.com]
