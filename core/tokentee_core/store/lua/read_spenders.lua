-- Finds the users who have used most tokens in the last days, among those who were in the first twenty on any of them.
--
-- Input:   tenant, how many days, how many users
-- Result:  {today's number since 1970, {user, {their tokens on each day, starting with today}}...}
-- Only:    quota
local tenant, days, users, tokens_of = ARGV[1], tonumber(ARGV[2]), {}, {}
for day = today, today - days + 1, -1 do
  local found = call('ZREVRANGE', spenders_key(tenant, day), 0, 19, 'WITHSCORES')
  for i = 1, #found, 2 do
    users[#users + 1] = not tokens_of[found[i]] and found[i] or nil
    tokens_of[found[i]] = (tokens_of[found[i]] or 0) + found[i + 1]
  end
end
table.sort(users, function(one, other)
  return tokens_of[one] > tokens_of[other]
end)

local rows = {}
for i = 1, math.min(#users, ARGV[3]) do
  rows[i] = {users[i], {}}
  for day = today, today - days + 1, -1 do
    table.insert(rows[i][2], tonumber(call('ZSCORE', spenders_key(tenant, day), users[i]) or 0))
  end
end
return {today, rows}
