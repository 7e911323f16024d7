;;; caret-bridge-chat.el --- The chat buffer, and a turn's events  -*- lexical-binding: t; -*-

;; SPDX-License-Identifier: MIT

;;; Code:

(require 'caret-bridge-buffers)
(require 'caret-bridge-client)
(require 'cl-lib)

(defconst caret-bridge--buffer-name "*caret*")
(defconst caret-bridge--tools
  [(:name "current_buffer"
    :description "The name and text of the buffer that the user is asking from")])

(defvar caret-bridge--conversation nil)
(defvar caret-bridge--source nil "The buffer that the user last asked from.")
(defvar caret-bridge--turn nil "While a turn runs, a list of its id, its workspace and the buffers that it has.")
(defvar caret-bridge--steers nil "The messages added to the turn that have no outcome yet.")
(defvar caret-bridge--permissions nil "The events that wait for the user, oldest first.")
(defvar caret-bridge--thoughts nil "The thinking since the last tool call, latest piece first.")
(defvar caret-bridge--calls nil "By call, the label of each activity that has started.")
(defvar caret-bridge--last nil "The last turn's prompt, number, workspace and changes.")
(defvar caret-bridge--confirming nil)

;;;; The chat buffer

(defun caret-bridge-cancel ()
  "Stop the running turn."
  (interactive)
  (when caret-bridge--turn
    (caret-bridge-client-send :type "cancel" :id (car caret-bridge--turn))))

(defvar caret-bridge-mode-map (make-sparse-keymap))

(define-derived-mode caret-bridge-mode special-mode "Caret"
  "The conversation.

\\{caret-bridge-mode-map}"
  (setq mode-line-process '(caret-bridge--turn ":running"))
  (setq-local window-point-insertion-type t)
  (buffer-disable-undo)
  (visual-line-mode)
  (add-hook 'kill-buffer-hook #'caret-bridge-cancel nil t))

(defun caret-bridge--show ()
  "Show the chat buffer, without selecting it."
  (with-current-buffer (get-buffer-create caret-bridge--buffer-name)
    (unless (derived-mode-p 'caret-bridge-mode) (caret-bridge-mode))
    (display-buffer (current-buffer))))

(defun caret-bridge--insert (text &optional face)
  "Add TEXT to the chat.  With FACE it is the package's own, on lines of its own."
  (when-let* ((buffer (get-buffer caret-bridge--buffer-name)))
    (with-current-buffer buffer
      (let ((inhibit-read-only t)
            (following (eobp)))
        (save-excursion
          (goto-char (point-max))
          (when (and face (not (bolp))) (insert "\n"))
          (insert (if face (propertize (concat text "\n") 'font-lock-face face) text)))
        (when following (goto-char (point-max)))))))

(defun caret-bridge--words (content)
  "Put CONTENT, a string or parts, into words."
  (if (stringp content) content
    (mapconcat (lambda (part)
                 (cl-destructuring-bind (&key type text path start_line end_line &allow-other-keys) part
                   (cond (end_line (format "@%s:%d-%d" path (or start_line 1) end_line))
                         (path (concat "@" path))
                         (t (or text (format "[%s]" type))))))
               content "\n")))

(defun caret-bridge--insert-prompt (content &optional is-retry)
  "Add CONTENT to the chat as the user's.  IS-RETRY says that it replaces a turn."
  (caret-bridge--insert (if is-retry "## You, in place of the last turn" "## You") 'bold)
  (caret-bridge--insert (concat (caret-bridge--words content) "\n\n"))
  (caret-bridge--insert "## Cursor" 'bold))

(defun caret-bridge--describe (failure)
  "Put FAILURE into words."
  (format "Failed (%s): %s" (plist-get failure :code) (plist-get failure :message)))

;;;; Events

(defun caret-bridge--sync ()
  "Tell the running turn what has been typed or saved."
  (pcase-let ((`(,id ,workspace ,sent) caret-bridge--turn))
    (dolist (buffer (and id (caret-bridge-buffers-news workspace sent)))
      (apply #'caret-bridge-client-send :type "buffer" :id id buffer))))

(defun caret-bridge--reply (event type &rest fields)
  "Reply to the call in EVENT with a line of TYPE that has FIELDS."
  (apply #'caret-bridge-client-send
         :type type :id (plist-get event :id) :call (plist-get event :call) fields))

(defun caret-bridge--run-tool (event)
  "Answer the tool call EVENT."
  (caret-bridge--insert (concat "* " (plist-get event :name)) 'shadow)
  (if (and (equal (plist-get event :name) "current_buffer") (buffer-live-p caret-bridge--source))
      (with-current-buffer caret-bridge--source
        ;; With the path, the bridge refuses a file that is private, and asks about a secret one.
        (caret-bridge--reply event "tool_result"
                             :content (let ((part (caret-bridge-buffers-part
                                                   (cadr caret-bridge--turn))))
                                        (concat (plist-get part :path) "\n" (plist-get part :text)))
                             :path (buffer-file-name (buffer-base-buffer))))
    (caret-bridge--reply event "tool_result"
                         :content "The editor has no such tool or buffer." :is_error t)))

(defun caret-bridge--review (event)
  "Show all of the permission EVENT, and return what the user types."
  (cl-destructuring-bind (&key title detail kind covers &allow-other-keys) event
    (with-temp-buffer
      (rename-buffer "*caret request*" t)
      (insert detail)
      (goto-char (point-min))
      (when (equal kind "write") (diff-mode))
      (setq buffer-read-only t truncate-lines nil bidi-display-reordering nil
            header-line-format (substitute-command-keys "\\[scroll-other-window] scrolls this"))
      (setq-local truncate-partial-width-windows nil)
      (save-window-excursion
        (let ((window (display-buffer (current-buffer)))
              (inhibit-quit nil))
          ;; No menu and no single key: what was typed for a buffer must not allow anything.
          (condition-case nil
              (minibuffer-with-setup-hook (lambda () (setq minibuffer-scroll-window window))
                (read-string (format "Allow: %s (lines: %d)? (yes or no%s) " title
                                     (count-lines (point-min) (point-max))
                                     (if covers (concat ", or always for " covers) ""))))
            (quit "no")))))))

(defun caret-bridge--confirm ()
  "Ask about each waiting permission, once the user has stopped typing."
  (cond
   (caret-bridge--confirming)
   ((not caret-bridge--permissions))
   ;; The prompt would take the keys that are meant for a buffer.
   ((or (active-minibuffer-window) (and last-command (time-less-p (or (current-idle-time) 0) 1)))
    (run-at-time 0.5 nil #'caret-bridge--confirm))
   (t
    (while caret-bridge--permissions
      (let* ((caret-bridge--confirming t)
             (event (car caret-bridge--permissions))
             (title (plist-get event :title)))
        (caret-bridge--show)
        (caret-bridge--insert
         (format "? %s\n%s" title (string-remove-suffix "\n" (plist-get event :detail))) 'warning)
        (let* ((typed (caret-bridge--review event))
               (always (and (plist-get event :covers) (equal typed "always"))))
          (when (memq event caret-bridge--permissions)
            (setq caret-bridge--permissions (delq event caret-bridge--permissions))
            (caret-bridge--sync)
            (caret-bridge--reply event "answer" :allow (or always (equal typed "yes") :json-false)
                                 :remember (and always "conversation")))))))))

(defun caret-bridge--follow (path &optional old-text)
  "Reload the buffer of PATH, whose text was OLD-TEXT, or say why not."
  (unless (caret-bridge-buffers-follow path old-text)
    (caret-bridge--insert
     (format "%s has changed on disk.  Its buffer keeps your typing." path) 'warning)))

(defun caret-bridge--show-activity (event)
  "Show EVENT, which also tells what became of its permission."
  (cl-destructuring-bind (&key call name kind status arguments path text diff old_text reason
                               &allow-other-keys)
      event
    (let* ((about (seq-find #'stringp (list (plist-get arguments :command) (plist-get arguments :url)
                                            (plist-get arguments :pattern) (plist-get arguments :path))))
           (started (cdr (assoc call caret-bridge--calls)))
           (label (or started (if about (concat name " " about) name))))
      (pcase status
        ("started"
         (push (cons call (if (equal name "shell") name label)) caret-bridge--calls)
         (when (equal name "shell") (caret-bridge--insert (concat "$ " about) 'shadow)))
        ("output" (caret-bridge--insert (propertize text 'font-lock-face 'shadow)))
        ((guard (not (equal kind "todos")))
         (caret-bridge--insert
          (format "* %s: %s" label (cond ((and (equal reason "cancelled") (not started)) "withdrawn")
                                         ((and (equal status "failed") text))
                                         (t status)))
          'shadow)
         (when (and diff path) (caret-bridge--follow path old_text))
         (caret-bridge-buffers-check))))))

(defun caret-bridge--show-steer (text outcome)
  "Show the OUTCOME of TEXT, which the user added to the turn."
  (setq caret-bridge--steers (cl-remove text caret-bridge--steers :test #'equal :count 1))
  (caret-bridge--insert (format "Your message was %s: %s" outcome text) 'shadow))

(defun caret-bridge--end (event)
  "Show how the turn ended, as EVENT says."
  ;; A steer that reaches the bridge after the end gets no `steered'.
  (dolist (text (reverse caret-bridge--steers)) (caret-bridge--show-steer text "undelivered"))
  (setq caret-bridge--turn nil caret-bridge--permissions nil)
  (cl-destructuring-bind (&key status error saved changes &allow-other-keys) event
    (dolist (change changes)
      (caret-bridge--insert (concat (plist-get change :kind) ": " (plist-get change :path)) 'shadow))
    (cond (error (caret-bridge--insert (caret-bridge--describe error) 'error)
                 (message "%s" (caret-bridge--describe error)))
          ((not (equal status "completed")) (caret-bridge--insert "Cancelled." 'warning))
          ((eq saved :json-false) (caret-bridge--insert "This turn could not be saved." 'warning))))
  (caret-bridge--insert "" 'default)
  (force-mode-line-update t))

(defun caret-bridge--on-event (event)
  "Act on EVENT of the running turn."
  (cl-destructuring-bind (&key type text code message outcome call status &allow-other-keys) event
    (when (or (equal type "tool_call") (equal status "started"))
      (setq caret-bridge--thoughts nil))
    (pcase type
      ("text" (caret-bridge--insert text))
      ("thinking" (push text caret-bridge--thoughts))
      ("notice"
       (caret-bridge--insert message 'shadow)
       (when (equal code "answer_in_thinking")
         (caret-bridge--insert (mapconcat #'identity (reverse caret-bridge--thoughts) ""))))
      ("steered" (caret-bridge--show-steer text outcome))
      ("todos"
       (dolist (item (plist-get event :items))
         (caret-bridge--insert (format "[%s] %s" (plist-get item :status) (plist-get item :text))
                               'shadow)))
      ("tool_call" (caret-bridge--run-tool event))
      ("activity" (caret-bridge--show-activity event))
      ("permission"
       (setq caret-bridge--permissions (append caret-bridge--permissions (list event)))
       ;; A process filter must not wait for the user.
       (run-at-time 0 nil #'caret-bridge--confirm))
      ("question"
       (caret-bridge--reply event "answer" :allow :json-false :reason "Ask in your answer instead."))
      ("call_cancelled"
       (setq caret-bridge--permissions
             (cl-remove call caret-bridge--permissions
                        :test #'equal :key (lambda (waiting) (plist-get waiting :call)))))
      ("end" (caret-bridge--end event)))))

(provide 'caret-bridge-chat)
;;; caret-bridge-chat.el ends here
