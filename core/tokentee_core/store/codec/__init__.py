"""Every argument list, result, notice and record that Python and Lua exchange.

There is a function for each script, in the words of that script's header. It returns a ScriptCall for `Partition.run`.
"""
