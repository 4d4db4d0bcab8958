-- Finds the slice of a task that a viewer lacks. It starts watching in the same step, so nothing falls between.
--
-- Input:   tenant, taskId, gateway, the id that the viewer has, the id to read up to or "+" for now,
--          "1" for the whole transcript, the most bytes to return
-- Result:  {1 if the log holds both ids, the slice}, or nil if there is no such task
-- Needs:   topic slice
local tenant, task_id, gateway, after, upto, whole = unpack(ARGV, 1, 6)
inline_room = tonumber(ARGV[7])

return with_task(task_id, function(task)
  if task.tenant ~= tenant then
    return nil
  elseif not task.ended then
    run_even_if_full()
    ensure_lease(gateway)
    change_watch('SADD', gateway, task_id, '')
  end
  if (after == '0' or holds(task, after)) and (upto == '+' or holds(task, upto)) then
    return {1, slice_of(task, after, upto, whole == '1')}
  end
  return {0, slice_of(task, '0', '+', true)}
end)
