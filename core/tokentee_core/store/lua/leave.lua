-- Removes a process that is shutting down, and hands its tasks over.
--
-- Input:   member
-- Result:  1 if more is left
-- Needs:   topic sweep
run_even_if_full()
local _, more = remove_member(ARGV[1], restart_or_fail)
return more and 1 or 0
