-- Reads what some users have used on each of the last days.
--
-- Input:   tenant, how many days, the users
-- Result:  {today's number since 1970, {user, {their tokens on each day, starting with today}}...}
-- Only:    quota
local rows = {}
for i = 3, #ARGV do
  local tokens = {}
  for day = today, today - ARGV[2] + 1, -1 do
    table.insert(tokens, tonumber(call('ZSCORE', spenders_key(ARGV[1], day), ARGV[i]) or 0))
  end
  table.insert(rows, {ARGV[i], tokens})
end
return {today, rows}
