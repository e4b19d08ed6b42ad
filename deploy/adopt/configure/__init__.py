"""Step 4 of an adoption: writes the scope that the operator is to follow.

`needs.py` derives the grants, viewers and resources from the rules that step 3 has moved, and `drain.py` chooses the
kinds that hold a drain. `scope_file.py` reads and writes the config file, and `scope_editor.py` changes its scope.
"""
