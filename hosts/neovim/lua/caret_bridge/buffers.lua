-- What the bridge is told of the user's buffers, and how they follow its changes to files.
local api = vim.api
local M = {}

-- The well-formed sequences of UTF-8, beyond ASCII.
local CHARACTERS = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

-- The bridge refuses bytes that are not UTF-8, so they go as Neovim shows them: <e9>.
function M.as_utf8(text)
  return (text:gsub("[\128-\255][\128-\191]*", function(bytes)
    local character
    for _, pattern in ipairs(CHARACTERS) do
      character = character or bytes:match(pattern)
    end
    character = character or ""
    return character .. bytes:sub(#character + 1):gsub(".", function(byte)
      return ("<%02x>"):format(byte:byte())
    end)
  end))
end

local function real(path)
  path = vim.fn.resolve(path)
  return vim.fn.has("win32") == 1 and path:gsub("\\", "/") or path
end

local function text_of(buffer, first, last)
  local text = table.concat(api.nvim_buf_get_lines(buffer, (first or 1) - 1, last or -1, false), "\n")
  return text .. ((first or (text ~= "" and vim.bo[buffer].eol)) and "\n" or "")
end

--- The loaded buffers of files, by real path.
local function files()
  local found = {}
  for _, buffer in ipairs(api.nvim_list_bufs()) do
    local name = api.nvim_buf_get_name(buffer)
    if api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and name ~= "" then
      found[real(name)] = buffer
    end
  end
  return found
end

function M.of(path)
  return files()[real(path)]
end

--- A `file` part with those lines, or with all.
function M.part(buffer, first, last)
  local name = vim.fn.fnamemodify(api.nvim_buf_get_name(buffer), ":.")
  local path, text = name == "" and "[No Name]" or M.as_utf8(name), M.as_utf8(text_of(buffer, first, last))
  return { type = "file", path = path, text = text, start_line = first, end_line = last }
end

--- Gives the workspace's unsaved buffers that differ from `sent`, a table that it keeps up to date.
--- One that is no longer unsaved has no text.
function M.news(workspace, sent)
  local root, open, news = real(workspace):gsub("/?$", "/", 1), files(), {}
  for path in pairs(sent) do
    if not (open[path] and vim.bo[open[path]].modified) then
      sent[path] = nil
      table.insert(news, { path = path })
    end
  end
  for path, buffer in pairs(open) do
    local tick = api.nvim_buf_get_changedtick(buffer)
    if vim.bo[buffer].modified and sent[path] ~= tick and vim.startswith(path, root) then
      if M.as_utf8(path) == path and vim.tbl_contains({ "", "file" }, vim.fn.getftype(path)) then
        local was_sent = sent[path]
        sent[path] = tick
        -- An edit would save a stray byte as the text <e9>, so such a buffer is not sent.
        local text = text_of(buffer)
        if M.as_utf8(text) ~= text then
          text = nil
          vim.notify(path .. " has bytes that are not UTF-8, so the agent sees it as it was saved", vim.log.levels.WARN)
        end
        if text or was_sent then
          table.insert(news, { path = path, text = text })
        end
      end
    end
  end
  return news
end

--- Reloads the buffer of a file that the bridge has written in place of `old_text`.
--- Gives false, and leaves it, if that would lose typing.
function M.follow(path, old_text)
  local buffer = M.of(path)
  if buffer and vim.bo[buffer].modified and text_of(buffer) ~= (old_text and old_text:gsub("\r\n", "\n")) then
    return false
  elseif buffer and vim.fn.filereadable(path) == 1 then
    api.nvim_buf_call(buffer, function()
      vim.cmd("silent! edit!")
    end)
  end
  return true
end

--- Reloads what a command has changed, if it has no unsaved text.
function M.check()
  for _, buffer in pairs(files()) do
    if not vim.bo[buffer].modified then
      vim.cmd("silent! checktime " .. buffer)
    end
  end
end

return M
