-- Erases an account's usage and rate. The tenant's totals keep what it has used.
--
-- Input:   account, how many days usage can be kept for
-- Result:  none
-- Only:    quota
for day = today - ARGV[2] - 1, today + 1 do
  call('UNLINK', usage_key(ARGV[1], day))
end
call('UNLINK', P .. 'rate:' .. ARGV[1])
