-- Returns {name, offer, 1 if a live worker serves it} for each upstream that has been announced.
local offers, workers, rows = call('HGETALL', P .. 'upstreams'), call('HKEYS', P .. 'workers'), {}
for i = 1, #offers, 2 do
  local served = 0
  for _, worker in ipairs(workers) do
    served = served == 1 and 1 or call('SISMEMBER', P .. 'serves:' .. worker, offers[i])
  end
  table.insert(rows, {offers[i], offers[i + 1], served})
end
return rows
