-- Lists a channel's tasks, oldest first.
--
-- Input:   channel, the taskId to start after or "", how many, "1" for unfinished tasks only
-- Result:  {taskId, its size}...
-- Needs:   slice
local channel, rows = ARGV[1], {}
local after = call('ZSCORE', P .. 'all:' .. channel, ARGV[2]) or call('ZSCORE', P .. 'erased:' .. channel, ARGV[2])
local index = P .. (ARGV[4] == '1' and 'open:' or 'all:') .. channel
for _, id in ipairs(call('ZRANGEBYSCORE', index, after and '(' .. after or '-inf', '+inf', 'LIMIT', 0, ARGV[3])) do
  local ok, size = guard(id, size_of, id)
  table.insert(rows, {id, ok and size or 0})
end
return rows
