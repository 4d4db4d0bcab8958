-- ARGV: channel, the taskId to start after (or ""), how many, "open" for unfinished tasks only.
-- Returns taskIds, oldest first.
local after = call('ZSCORE', P .. 'all:' .. ARGV[1], ARGV[2])
local index = P .. (ARGV[4] == 'open' and 'open:' or 'all:') .. ARGV[1]
return call('ZRANGEBYSCORE', index, after and '(' .. after or '-inf', '+inf', 'LIMIT', 0, ARGV[3])
