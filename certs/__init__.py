"""Private. The CA, the serving certificate, their renewal and their reload.

nsgate's background process (the keeper) reads two Secrets (`secrets`), and `renew` decides what they should hold next.
`issue` makes the keys and certificates, and `chain` checks who signed one. The webhook and the proxy load the serving
certificate through `serving`. `publication` records when each CA reached the operators that use the proxy, so that
`nsgate status` can name the Pods that started earlier.
"""
