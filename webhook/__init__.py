"""Private. The admission webhook, which corrects the scopes' labels (tags) on an object while it is being written.

The API server sends an AdmissionReview to the server that `server` starts. `app` reads the HTTP request, and `review`
decodes the body. `lookup` finds the facts about the object's namespace. From the request and those facts, `decide`
reaches a verdict, which `response` turns into a JSON Patch or a refusal. With `--record`, `record` then saves the
review.

`nsgate replay` takes the same path with no cluster: `saved` reads reviews from files, `replay` passes them to `decide`,
and `expectations` compares the responses with earlier ones.
"""
