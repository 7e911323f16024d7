-- Asks the user about permissions, one at a time, and lets them read all of each first.
local buffers = require("caret_bridge.buffers")
local chat = require("caret_bridge.chat")

local api = vim.api
local M = {}

local DIFF = { ["+"] = "DiffAdd", ["-"] = "DiffDelete" }
local HIDING = { "icase", "iblank", "iwhite", "iwhiteall", "iwhiteeol" }

local waiting = {} -- Each is a permission with its `reply`, and while it is shown its `view`.
local is_prompting = false
local advance, prompt

local function lines_of(text)
  return vim.split(text or "", "\n", { plain = true })
end

local function close(asked)
  local view = asked.view
  asked.view = nil
  if view then
    local is_current = api.nvim_get_current_tabpage() == view.tab
    pcall(function()
      vim.cmd("tabclose " .. api.nvim_tabpage_get_number(view.tab))
    end)
    for _, buffer in ipairs(view) do
      pcall(api.nvim_buf_delete, buffer, { force = true })
    end
    vim.o.diffopt = view.diffopt
    if is_current then
      pcall(api.nvim_set_current_win, view.origin)
    end
  end
end

local function settle(asked, answer)
  if waiting[1] == asked then
    close(table.remove(waiting, 1))
    asked.reply(answer)
  end
  advance()
end

-- A tab page with both sides in diff mode, or else with the command or the plan.
local function open(asked)
  local is_diff = asked.old_text or asked.new_text
  local sides = is_diff and { { "before", asked.old_text }, { "after", asked.new_text } }
  local view = { origin = api.nvim_get_current_win(), diffopt = vim.o.diffopt }
  local file = is_diff and asked.path and buffers.of(asked.path)
  -- A last line feed is shown, as an empty line, only if the other side lacks it.
  local has_ends = (asked.old_text or "\n"):sub(-1) == "\n" and (asked.new_text or "\n"):sub(-1) == "\n"
  asked.view = view
  vim.opt.diffopt:remove(HIDING)
  for index, side in ipairs(sides or { { "request", asked.detail } }) do
    local buffer = api.nvim_create_buf(false, true)
    view[index] = buffer
    api.nvim_buf_set_name(buffer, "caret://" .. side[1])
    api.nvim_buf_set_lines(buffer, 0, -1, true, lines_of(has_ends and (side[2] or ""):gsub("\n$", "") or side[2]))
    vim.bo[buffer].modeline = false -- The text is a model's.
    vim.cmd((index == 1 and "tab" or "rightbelow vertical") .. " sbuffer " .. buffer)
    vim.bo[buffer].syntax = file and vim.bo[file].syntax or ""
    vim.cmd(is_diff and "diffthis" or "setlocal nofoldenable")
    vim.cmd("setlocal wrap conceallevel=0 nomodifiable bufhidden=wipe")
    local hint = (" %s: %s. Enter answers, :q denies"):format(side[1], vim.fn.strtrans(asked.title))
    api.nvim_win_set_option(0, "statusline", (hint:gsub("%%", "%%%%")))
    vim.keymap.set("n", "<CR>", function()
      prompt(asked)
    end, { buffer = buffer })
    local deny = vim.schedule_wrap(function()
      if asked.view == view then
        settle(asked, { allow = false })
      end
    end)
    api.nvim_create_autocmd("BufWipeout", { buffer = buffer, callback = deny })
  end
  view.tab = api.nvim_get_current_tabpage()
end

function prompt(asked)
  local read = ("Read it first (lines: %d)"):format(#lines_of(vim.trim(asked.detail)))
  local always = asked.covers and ("Always allow %s, in this conversation"):format(vim.fn.strtrans(asked.covers))
  vim.cmd("redraw")
  is_prompting = true
  vim.ui.select({ "Deny", "Allow", read, always }, { prompt = vim.fn.strtrans(asked.title) }, function(choice)
    is_prompting = false
    if choice ~= read or waiting[1] ~= asked then
      local is_always = choice ~= nil and choice == always
      settle(asked, { allow = is_always or choice == "Allow", remember = is_always and "conversation" or nil })
    end
  end)
end

function advance()
  local asked = waiting[1]
  if is_prompting or not asked or asked.is_shown then
    return
  elseif api.nvim_get_mode().mode:find("^[iRct]") or vim.fn.getcmdwintype() ~= "" then
    -- Keys that are meant for a buffer or a command must not allow anything.
    return vim.defer_fn(advance, 200)
  end
  asked.is_shown = true
  chat.open()
  chat.note("? " .. asked.title, "Question")
  for _, line in ipairs(vim.split(asked.detail, "\n", { plain = true, trimempty = true })) do
    chat.note(line, asked.kind == "write" and DIFF[line:sub(1, 1)] or "Normal")
  end
  open(asked) -- The chat is Markdown, of which a window may conceal or fold a part.
  prompt(asked)
end

--- Calls `reply` with the fields of an `answer`, unless the permission is dropped first.
function M.ask(permission, reply)
  permission.reply = reply
  table.insert(waiting, permission)
  advance()
end

--- Drops the permission of this call, or all.
function M.drop(call)
  is_prompting = is_prompting and call ~= nil -- Some pickers never call back.
  for index = #waiting, 1, -1 do
    if not call or waiting[index].call == call then
      close(table.remove(waiting, index))
    end
  end
  advance()
end

return M
