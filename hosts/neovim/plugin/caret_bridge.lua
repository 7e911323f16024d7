if vim.g.loaded_caret_bridge then
  return
end
vim.g.loaded_caret_bridge = true

local command = vim.api.nvim_create_user_command

command("CaretAsk", function(given)
  require("caret_bridge").ask(given.args, given.range > 0 and { given.line1, given.line2 } or nil)
end, { nargs = "*", range = true, desc = "Ask about the selection, or go on with the conversation" })

for name, description in pairs({
  Cancel = "Stop the running turn",
  New = "Start a new conversation",
  Resume = "Go on with a stored conversation",
  Model = "Choose the model",
}) do
  command("Caret" .. name, function()
    require("caret_bridge")[name:lower()]()
  end, { desc = description })
end
