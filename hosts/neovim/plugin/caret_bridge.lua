if vim.g.loaded_caret_bridge then
  return
end
vim.g.loaded_caret_bridge = true

local command = vim.api.nvim_create_user_command

command("CaretAsk", function(given)
  require("caret_bridge").ask(given.args, given.range > 0 and { given.line1, given.line2 } or nil)
end, { nargs = "*", range = true, desc = "Ask about the selection, or go on with the conversation" })

for name, options in pairs({
  Cancel = { desc = "Stop the running turn" },
  New = { desc = "Start a new conversation" },
  Undo = { desc = "Put back the files that a turn changed", bang = true },
  Retry = { desc = "Ask again in place of the last turn, with these words", nargs = "*" },
  Resume = { desc = "Go on with a stored conversation that holds these words", nargs = "*" },
  Rename = { desc = "Give the conversation a title", nargs = "*" },
  Model = { desc = "Choose the model" },
}) do
  command("Caret" .. name, function(given)
    require("caret_bridge")[name:lower()](given.args, given.bang)
  end, options)
end
