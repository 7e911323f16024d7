-- Drives the Neovim plugin for the fault kit:
--   caret-bridge conform -- nvim --headless --clean -S hosts/conform/neovim.lua
local api = vim.api

local function chat()
  return vim.fn.bufnr("caret://chat")
end

-- The kit's user, who reads what the chat shows from the last question on.
local function choose(_, _, on_choice)
  local shown = table.concat(api.nvim_buf_get_lines(chat(), 0, -1, true), "\n"):match(".*\n%? (.*)")
  vim.defer_fn(function()
    on_choice(shown:find("forbidden") and "Deny" or "Allow")
  end, shown:find("slowly") and 2000 or 0)
end

-- Gives the lines after the prompt that are not the plugin's own, and whether one shows a failure.
local function answer()
  local lines, notes, failed, first = api.nvim_buf_get_lines(chat(), 0, -1, true), {}, false, 0
  local namespace = api.nvim_create_namespace("caret_bridge")
  for _, mark in ipairs(api.nvim_buf_get_extmarks(chat(), namespace, 0, -1, { details = true })) do
    local group = mark[4].hl_group
    for row = mark[2], mark[4].end_row do
      notes[row + 1] = true
    end
    first = group == "Title" and mark[2] + 1 or first
    failed = failed or group == "ErrorMsg" or group == "WarningMsg"
  end
  local shown = {}
  for row = first + 1, #lines do
    shown[#shown + 1] = not notes[row] and lines[row] or nil
  end
  return shown, failed
end

local function drive()
  vim.opt.runtimepath:append(vim.fn.fnamemodify(debug.getinfo(1).source:sub(2), ":p:h:h") .. "/neovim")
  local plugin, steer = require("caret_bridge"), vim.env.CONFORM_STEER
  vim.ui.select = choose
  plugin.setup({ run = { builtin_tools = { plan = "ask" } } })
  plugin.ask(io.read("*a"))
  while plugin.is_running() do
    if steer and table.concat((answer())) ~= "" then
      plugin.ask(steer)
      steer = nil
    end
    vim.wait(10)
  end
  local shown, failed = answer()
  io.stdout:write(table.concat(shown, "\n"))
  io.stdout:flush()
  return failed or vim.v.errmsg ~= ""
end

local _, failed = xpcall(drive, function(problem)
  io.stderr:write(tostring(problem))
  return true
end)
vim.cmd(failed and "cquit" or "qall!")
