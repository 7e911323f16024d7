-- The buffer that shows the conversation.
local api = vim.api
local M = {}

local NAME = "caret://chat"
local highlights = api.nvim_create_namespace("caret_bridge")
local buffer

local function exists()
  return buffer and api.nvim_buf_is_loaded(buffer)
end

--- Shows the buffer without moving the cursor there. `M.on_unload` runs if the user deletes it.
function M.open()
  if not exists() then
    if buffer and api.nvim_buf_is_valid(buffer) then
      api.nvim_buf_delete(buffer, { force = true })
    end
    buffer = api.nvim_create_buf(false, true)
    api.nvim_buf_set_name(buffer, NAME)
    vim.bo[buffer].modeline = false -- The text is a model's.
    vim.bo[buffer].modifiable = false
    vim.bo[buffer].undolevels = -1
    vim.bo[buffer].filetype = "markdown"
    api.nvim_create_autocmd("BufUnload", { buffer = buffer, callback = M.on_unload })
  end
  if vim.fn.bufwinid(buffer) == -1 then
    local previous = api.nvim_get_current_win()
    vim.cmd("botright vertical sbuffer " .. buffer)
    vim.cmd("setlocal wrap linebreak nonumber norelativenumber conceallevel=0 nofoldenable")
    vim.cmd("silent! syntax clear markdownError") -- Else every snake_case is red.
    vim.cmd("normal! G")
    api.nvim_set_current_win(previous)
  end
end

local function last_line()
  return api.nvim_buf_get_lines(buffer, -2, -1, true)[1]
end

local function replace(first, lines)
  vim.bo[buffer].modifiable = true
  api.nvim_buf_set_lines(buffer, first, -1, true, lines)
  vim.bo[buffer].modifiable = false
end

function M.clear()
  if exists() then
    api.nvim_buf_clear_namespace(buffer, highlights, 0, -1)
    replace(0, {})
  end
end

--- Adds text at the end. A window whose cursor is on the last line follows it.
function M.append(text)
  if not exists() then
    return
  end
  local count = api.nvim_buf_line_count(buffer)
  replace(count - 1, vim.split(last_line() .. text, "\n", { plain = true }))
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    if api.nvim_win_get_cursor(window)[1] >= count then
      api.nvim_win_set_cursor(window, { api.nvim_buf_line_count(buffer), #last_line() })
    end
  end
end

--- Adds lines of the plugin's own, which the highlight group sets apart from the model's.
function M.note(text, group)
  if not exists() then
    return
  end
  if last_line() ~= "" then
    M.append("\n")
  end
  local first = api.nvim_buf_line_count(buffer) - 1
  M.append(text .. "\n")
  local last = api.nvim_buf_line_count(buffer) - 2
  local width = #api.nvim_buf_get_lines(buffer, last, last + 1, true)[1]
  local mark = { end_row = last, end_col = width, hl_group = group or "Comment" }
  api.nvim_buf_set_extmark(buffer, highlights, first, 0, mark)
end

function M.fail(failure)
  local words = ("Failed (%s): %s"):format(failure.code, failure.message)
  M.note(words, "ErrorMsg")
  vim.notify(words, vim.log.levels.WARN)
end

return M
