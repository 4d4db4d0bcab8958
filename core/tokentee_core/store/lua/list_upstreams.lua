-- Lists the upstreams that workers have announced.
--
-- Input:   none
-- Result:  {1 if workers may still be announcing themselves,
--          {name, announcement, then as 1 or 0 the fields served, just_left and contested of Announcement}...}
-- Only:    base
local upstreams, workers, rows = call('HGETALL', P .. 'upstreams'), call('HKEYS', P .. 'workers'), {}
for i = 1, #upstreams, 2 do
  local name, served = upstreams[i], 0
  for _, worker in ipairs(workers) do
    served = served == 1 and 1 or call('SISMEMBER', P .. 'serves:' .. worker, name)
  end
  table.insert(rows, {name, upstreams[i + 1], served, call('EXISTS', P .. 'left:' .. name),
    call('EXISTS', P .. 'contested:' .. name)})
end
return {#rows == 0 and 1 or call('EXISTS', P .. 'settling'), rows}
