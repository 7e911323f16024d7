;;; emacs.el --- Drives the Emacs package for the fault kit  -*- lexical-binding: t; -*-

;; caret-bridge conform -- emacs -Q --script hosts/conform/emacs.el

(add-to-list 'load-path (expand-file-name "../emacs" (file-name-directory load-file-name)))
(require 'caret-bridge)

(defun conform-allows (&rest _)
  "Answer as the kit's user, who reads what the chat shows from the last question on."
  (let ((shown (with-current-buffer "*caret*"
                 (save-excursion
                   (goto-char (point-max))
                   (buffer-substring (search-backward "\n? ") (point-max))))))
    (when (string-search "slowly" shown) (sleep-for 2))
    (if (string-search "forbidden" shown) "no" "yes")))

(defun conform-answer ()
  "Return the text after the prompt that is not the package's own, and whether it failed."
  (with-current-buffer "*caret*"
    (let ((at (point-min)) pieces failed)
      (while (< at (point-max))
        (let ((end (next-single-property-change at 'font-lock-face nil (point-max))))
          (pcase (get-text-property at 'font-lock-face)
            ('nil (push (buffer-substring at end) pieces))
            ('bold (setq pieces nil))
            ('error (setq failed t)))
          (setq at end)))
      (cons (apply #'concat (nreverse pieces)) failed))))

;; Else Emacs compiles a stub for the function that is replaced, and runs at once clash over it.
(setq comp-enable-subr-trampolines nil native-comp-enable-subr-trampolines nil)
(defalias 'read-string #'conform-allows)
;; The working folder is the workspace, even if the temporary folder is inside a project.
(setq project-find-functions nil)
(plist-put (plist-get caret-bridge-run-fields :builtin_tools) :plan "ask")

(let ((steer (getenv "CONFORM_STEER"))
      (coding-system-for-read 'utf-8))
  (caret-bridge-ask (with-temp-buffer (insert-file-contents "/dev/stdin") (buffer-string)))
  (while caret-bridge--turn
    (when (and steer (not (string-blank-p (car (conform-answer)))))
      (caret-bridge-ask steer)
      (setq steer nil))
    (accept-process-output nil 0.01)))

(let ((answer (conform-answer))
      (coding-system-for-write 'utf-8-unix))
  (princ (car answer))
  (kill-emacs (if (cdr answer) 1 0)))
