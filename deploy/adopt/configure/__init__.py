"""Step 4 of an adoption: writes the scope that the operator is to follow.

From the rules that step 3 has moved, `needs.py` derives the scope's resources, its RoleBindings (grants) and the
accounts that use the proxy (viewers). `drain.py` chooses the kinds whose objects keep a namespace served after it opts
out. `scope_file.py` reads and writes the config file, and `scope_editor.py` changes its scope.
"""
