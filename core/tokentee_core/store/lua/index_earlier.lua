-- Indexes a page of the tasks that release 0.1.0 has stored. Processes of that release may still be running, so the keys
-- are scanned once more when all that had a lease at the first call have left, or have called this themselves.
--
-- Input:   member
-- Result:  "more", "wait" or "done"
local pulse = P .. 'pulse'
local cursor, earlier = unpack(call('HMGET', pulse, 'scan', 'earlier'))
if cursor == 'done' then
  return cursor
end
run_even_if_full()

local others = {}
for member in string.gmatch(earlier or table.concat(call('ZRANGE', P .. 'leases', 0, -1), ' '), '%w+') do
  others[#others + 1] = member ~= ARGV[1] and call('ZSCORE', P .. 'leases', member) and member or nil
end
if not cursor or cursor == 'wait' and #others == 0 then
  cursor = '0'
  call('HSET', pulse, 'isLastScan', #others == 0 and 1 or 0)
end

local function index_again(task)
  remove_from_index(task, 'queued')
  remove_from_index(task, 'running')
  begin_indexing(task)
end

if cursor ~= 'wait' then
  local scan = redis.pcall('SCAN', cursor, 'MATCH', P .. 'task:*', 'COUNT', PAGE) -- A managed service may refuse it.
  for _, key in ipairs(scan[2] or {}) do
    with_task(string.sub(key, #P + #'task:' + 1), index_again)
  end
  cursor = scan[1] or '0'
  if cursor == '0' then
    cursor = call('HGET', pulse, 'isLastScan') == '1' and 'done' or 'wait'
  end
end
call('HSET', pulse, 'scan', cursor, 'earlier', table.concat(others, ' '))
return tonumber(cursor) and 'more' or cursor
