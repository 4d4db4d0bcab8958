-- Counts a submit against quotas whose home is not the task's partition, or takes that back. Both are safe to repeat.
--
-- Input:   taskId, the fields of Charge in records.py as JSON, "1" to take it back
-- Result:  the refusal, or nil
-- Needs:   quota
local task_id, asked = ARGV[1], cjson.decode(ARGV[2])
local reservation, first = task_id .. ':' .. int(asked.tokens), asked.quotas[1]
run_even_if_full()

if ARGV[3] == '1' then
  for _, quota in ipairs(asked.quotas) do
    call('ZREM', P .. 'rate:' .. quota.account, task_id)
    release_reservation(quota.account, reservation)
  end
  return nil
elseif first.requests and call('ZSCORE', P .. 'rate:' .. first.account, task_id)
  or first.tokens and call('ZSCORE', P .. 'reserved:' .. first.account, reservation) then
  return nil
end
return refusal_by_quotas(asked) or use_quotas(task_id, asked)
