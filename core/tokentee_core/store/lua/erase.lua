-- Erases a task.
--
-- Input:   tenant, taskId
-- Result:  1 if it was cancelled now, 0 if it had ended, or nil if there is no such task
-- Needs:   erasing
return with_task(ARGV[2], function(task)
  return task.tenant == ARGV[1] and erase(task) or nil
end)
