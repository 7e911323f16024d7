;;; caret-bridge.el --- Use the models of your own Cursor account  -*- lexical-binding: t; -*-

;; Version: 0.2.0
;; Package-Requires: ((emacs "28.1"))
;; Keywords: tools
;; SPDX-License-Identifier: MIT

;;; Commentary:

;; `caret-bridge-ask' asks about the region, or goes on with the
;; conversation, and streams the answer into the buffer *caret*.

;;; Code:

(require 'caret-bridge-chat)
(require 'cl-lib)
(require 'project)

(defcustom caret-bridge-model nil
  "The model's id, or nil for the conversation's.  A new one then has auto.
`caret-bridge-choose-model' offers those of the account."
  :type '(choice (const nil) string)
  :group 'caret-bridge)

(defcustom caret-bridge-run-fields
  '(:builtin_tools (:read "allow" :write "ask" :shell "ask" :fetch "ask"))
  "Further fields of each `run' request.  Write a JSON array as a vector."
  :type '(plist)
  :risky t
  :group 'caret-bridge)

(defun caret-bridge--workspace ()
  "Return the current project's folder, or the buffer's.  A remote one gives nil."
  (unless (file-remote-p default-directory)
    (let ((project (project-current)))
      (directory-file-name
       (expand-file-name (if project (project-root project) default-directory))))))

(defun caret-bridge--start-turn (prompt &optional replaced)
  "Send PROMPT as the conversation's next turn, or in place of the turn REPLACED."
  (unless caret-bridge--conversation
    (setq caret-bridge--conversation
          (format "emacs-%s-%d" (format-time-string "%Y%m%d-%H%M%S") (random 1000000))))
  (caret-bridge--insert-prompt prompt replaced)
  (let* ((workspace (with-current-buffer
                        (if (buffer-live-p caret-bridge--source) caret-bridge--source (current-buffer))
                      (caret-bridge--workspace)))
         (sent (make-hash-table :test #'equal))
         (turn (list nil workspace sent))
         (line `(:type "run" :prompt ,prompt :after_turn ,(and replaced (1- replaced))
                 :conversation ,caret-bridge--conversation :workspace ,workspace
                 :buffers ,(vconcat (caret-bridge-buffers-news workspace sent))
                 :tools ,caret-bridge--tools
                 ,@(and caret-bridge-model (list :model caret-bridge-model))
                 ,@(and workspace (not (plist-member caret-bridge-run-fields :track_changes))
                        (executable-find "git") '(:track_changes t))
                 ,@caret-bridge-run-fields))
         (timer (run-at-time 0.3 0.3 #'caret-bridge--sync)))
    ;; Events can come while a long request is still being sent.
    (setq caret-bridge--turn turn caret-bridge--steers nil caret-bridge--thoughts nil
          caret-bridge--calls nil)
    (unwind-protect
        (setcar turn (caret-bridge-client-request
                      line
                      (lambda (event)
                        (let ((is-end (equal (plist-get event :type) "end"))
                              (number (plist-get event :turn)))
                          (when is-end (cancel-timer timer))
                          (when (eq turn caret-bridge--turn)
                            (when is-end
                              (setq caret-bridge--last (list prompt (or number replaced) workspace
                                                             (and number (plist-get event :changes)))))
                            (caret-bridge--on-event event))))))
      (unless (car turn) (cancel-timer timer) (setq caret-bridge--turn nil)))))

;;;###autoload
(defun caret-bridge-ask (prompt &optional start end)
  "Ask PROMPT, about the region from START to END if that is active.
During a turn, add it to that turn."
  (interactive (cons (read-string "Ask: ") (and (use-region-p) (list (region-beginning) (region-end)))))
  (when (string-blank-p prompt) (user-error "Nothing to ask"))
  (unless (derived-mode-p 'caret-bridge-mode) (setq caret-bridge--source (current-buffer)))
  (when start
    (setq prompt (vector (list :type "text" :text prompt)
                         (caret-bridge-buffers-part (caret-bridge--workspace) start end))))
  (deactivate-mark)
  (caret-bridge--show)
  (if (not caret-bridge--turn)
      (caret-bridge--start-turn prompt)
    (push (setq prompt (caret-bridge--words prompt)) caret-bridge--steers)
    (caret-bridge-client-send :type "steer" :id (car caret-bridge--turn) :text prompt)))

(defun caret-bridge-new ()
  "Start a new conversation."
  (interactive)
  (caret-bridge-cancel)
  (setq caret-bridge--turn nil caret-bridge--permissions nil caret-bridge--conversation nil
        caret-bridge--last nil)
  (when-let* ((buffer (get-buffer caret-bridge--buffer-name)))
    (with-current-buffer buffer
      (let ((inhibit-read-only t)) (erase-buffer)))))

(defun caret-bridge--fetch (&rest line)
  "Make the request LINE, wait for its result, and return that."
  (let (end)
    (caret-bridge-client-request
     line (lambda (event)
            (pcase (plist-get event :type)
              ("notice" (caret-bridge--insert (plist-get event :message) 'shadow))
              ("end" (setq end event)))))
    (while (not end) (accept-process-output nil 0.1))
    (when-let* ((failure (plist-get end :error)))
      (user-error "%s" (caret-bridge--describe failure)))
    (plist-get end :result)))

(defun caret-bridge--last-turn ()
  "Return `caret-bridge--last', or say why there is none."
  (when caret-bridge--turn (user-error "A turn is running"))
  (or caret-bridge--last (user-error "There is no turn yet")))

(defun caret-bridge-undo (&optional force)
  "Put back the files that the last turn changed.  FORCE overwrites later changes."
  (interactive "P")
  (pcase-let ((`(,_ ,number ,workspace ,changes) (caret-bridge--last-turn)))
    (unless (and number changes) (user-error "The last turn has nothing to undo"))
    (dolist (change (and (not force) (listp changes) changes))
      (let ((buffer (find-buffer-visiting (file-name-concat workspace (plist-get change :path)))))
        (when (and buffer (buffer-modified-p buffer))
          (user-error "%s has unsaved changes, so nothing was undone" buffer))))
    (let ((paths (plist-get (caret-bridge--fetch :type "undo" :conversation caret-bridge--conversation
                                                 :turn number :force (and force t))
                            :restored)))
      (setcar (last caret-bridge--last) nil)
      (caret-bridge--insert (format "Undid turn %d: %s\n" number (string-join paths ", ")) 'shadow)
      (dolist (path paths) (caret-bridge--follow (file-name-concat workspace path))))))

(defun caret-bridge-retry (words)
  "Ask again in place of the last turn, with WORDS unless they are blank."
  (interactive "sAsk again (the same if empty): ")
  (pcase-let ((`(,prompt ,number ,_ ,changes) (caret-bridge--last-turn)))
    ;; A turn that has been replaced cannot be undone.
    (when (and changes (yes-or-no-p "Undo the last turn's changes to files first? "))
      (caret-bridge-undo))
    (unless (string-blank-p words)
      (setq prompt (cons (list :type "text" :text words)
                         (seq-remove (lambda (part) (equal (plist-get part :type) "text"))
                                     (if (stringp prompt) nil prompt)))))
    (caret-bridge--show)
    (caret-bridge--start-turn (if (stringp prompt) prompt (vconcat prompt)) number)))

(defun caret-bridge-rename (title)
  "Give the conversation TITLE."
  (interactive "sTitle: ")
  (caret-bridge--last-turn)
  (caret-bridge--fetch :type "conversation_rename" :conversation caret-bridge--conversation :title title)
  (caret-bridge--insert (format "Renamed: %s\n" title) 'shadow))

(defun caret-bridge--choose-conversation (&optional words)
  "Ask for one of the stored conversations, or of those that hold WORDS."
  (let ((choices (mapcar (lambda (item)
                           (let ((name (plist-get item :conversation)))
                             (cons (format "%s  %s" name (plist-get item :title)) name)))
                         (plist-get (caret-bridge--fetch :type "conversation_list" :query words)
                                    :conversations))))
    (unless choices (user-error "No conversation was found"))
    (cdr (assoc (completing-read "Conversation: " choices nil t nil nil (caar choices)) choices))))

;;;###autoload
(defun caret-bridge-resume (name)
  "Show the stored conversation NAME, and go on with it."
  (interactive (list (caret-bridge--choose-conversation)))
  (cl-destructuring-bind (&key messages turns workspace &allow-other-keys)
      (caret-bridge--fetch :type "conversation_get" :conversation name)
    (caret-bridge-new)
    (setq caret-bridge--conversation name)
    (when-let* ((turn (car (last turns))))
      (setq caret-bridge--last (list (plist-get (nth (plist-get turn :first_message) messages) :content)
                                     (plist-get turn :turn) workspace (and workspace 'unknown))))
    (caret-bridge--show)
    (dolist (message messages)
      (when-let* ((content (plist-get message :content)))
        (pcase (plist-get message :role)
          ("user" (caret-bridge--insert-prompt content))
          ("assistant" (caret-bridge--insert (concat (caret-bridge--words content) "\n\n"))))))))

;;;###autoload
(defun caret-bridge-search (words)
  "Go on with one of the stored conversations that hold WORDS."
  (interactive "sWords: ")
  (caret-bridge-resume (caret-bridge--choose-conversation words)))

;;;###autoload
(defun caret-bridge-choose-model ()
  "Choose `caret-bridge-model' among the models of the account."
  (interactive)
  (let ((ids (mapcar (lambda (model) (plist-get model :id))
                     (plist-get (caret-bridge--fetch :type "models") :models))))
    (setq caret-bridge-model (completing-read "Model: " ids nil t nil nil caret-bridge-model))))

(define-key caret-bridge-mode-map "a" #'caret-bridge-ask)
(define-key caret-bridge-mode-map "k" #'caret-bridge-cancel)
(define-key caret-bridge-mode-map "n" #'caret-bridge-new)
(define-key caret-bridge-mode-map "r" #'caret-bridge-resume)
(define-key caret-bridge-mode-map "u" #'caret-bridge-undo)
(define-key caret-bridge-mode-map "t" #'caret-bridge-retry)
(define-key caret-bridge-mode-map "m" #'caret-bridge-choose-model)

(provide 'caret-bridge)
;;; caret-bridge.el ends here
