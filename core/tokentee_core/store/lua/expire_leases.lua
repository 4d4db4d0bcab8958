-- Cleans up after one process whose lease has run out, and restarts or fails its tasks.
--
-- Input:   the lease's length, orphan_timeout, "1" if the caller is a worker
-- Result:  {how many tasks were taken from a worker, 1 if more is left}
-- Needs:   topic sweep
local orphan_timeout, by_worker = tonumber(ARGV[2]), ARGV[3] == '1'
run_even_if_full()
local members = overdue('leases', ARGV[1])
for _, member in ipairs(members) do
  -- A gateway gives a silent worker more time: if no other worker is there to take over, it may as well come back late.
  local is_orphaned = now() - call('ZSCORE', P .. 'leases', member) > orphan_timeout
  if by_worker or is_orphaned or call('EXISTS', P .. 'owned:' .. member) == 0 then
    local taken, has_more = remove_member(member, by_worker and restart_or_fail or fail_orphan)
    return {taken, (has_more or #members > 1) and 1 or 0}
  end
end
return {0, 0}
