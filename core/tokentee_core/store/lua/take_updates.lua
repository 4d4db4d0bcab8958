-- Reads the oldest updates, which stay until trim_updates.lua.
--
-- Input:   how many
-- Result:  {id, to, what}...
-- Only:    base
local rows = call('XRANGE', P .. 'updates', '-', '+', 'COUNT', ARGV[1])
for i, entry in ipairs(rows) do
  rows[i] = {string.sub(entry[1], 1, -3), entry[2][2], entry[2][4]}
end
return rows
