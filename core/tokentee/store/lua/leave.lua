-- A process signs off, and hands over its tasks. ARGV: member. Returns 1 if it should call again.
run_even_if_full()
local _, more = retire(ARGV[1], restart_or_fail)
return more and 1 or 0
