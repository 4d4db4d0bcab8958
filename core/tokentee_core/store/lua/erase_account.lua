-- Erases a user's usage and rate. The tenant's totals keep what it has used.
--
-- Input:   the user's account, how many days usage can be kept for, tenant, the user's name
-- Result:  none
-- Only:    quota
for day = today - ARGV[2] - 1, today + 1 do
  call('UNLINK', usage_key(ARGV[1], day))
  call('ZREM', spenders_key(ARGV[3], day), ARGV[4])
end
call('UNLINK', P .. 'rate:' .. ARGV[1])
