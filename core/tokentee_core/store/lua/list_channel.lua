-- Lists a channel's tasks.
--
-- Input:   channel, the taskId to start after or "", how many, "1" for unfinished tasks only, "1" for the newest first
-- Result:  {taskId, its size}...
-- Needs:   slice
local channel, rows = ARGV[1], {}
local after = call('ZSCORE', P .. 'all:' .. channel, ARGV[2]) or call('ZSCORE', P .. 'erased:' .. channel, ARGV[2])
local index = P .. (ARGV[4] == '1' and 'open:' or 'all:') .. channel
local range, first, last = 'ZRANGEBYSCORE', '-inf', '+inf'
if ARGV[5] == '1' then
  range, first, last = 'ZREVRANGEBYSCORE', last, first
end
for _, id in ipairs(call(range, index, after and '(' .. after or first, last, 'LIMIT', 0, ARGV[3])) do
  local ok, size = guard(id, size_of, id)
  table.insert(rows, {id, ok and size or 0})
end
return rows
