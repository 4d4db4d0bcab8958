-- Reads an account's usage of the last days, starting with today.
--
-- Input:   account, how many days
-- Result:  {the day's number since 1970, the fields of its hash}...
-- Only:    quota
local rows = {}
for day = today, today - ARGV[2] + 1, -1 do
  local fields = call('HGETALL', usage_key(ARGV[1], day))
  rows[#rows + 1] = fields[1] and {day, fields}
end
return rows
