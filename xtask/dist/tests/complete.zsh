# complete.zsh FOLDER LINE...: prints each line as it stands after a press of Tab, with FOLDER's completions.
# zsh completes only at a terminal, so the lines are typed into another zsh.
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "fpath=(${(q)1} \$fpath); autoload compinit; compinit -u -D; bindkey -e"
zpty -w shell 'save() { print -r -- $BUFFER >>completed; BUFFER=; print -n sa""ved }; zle -N save; bindkey ^T save'
zpty -w shell 'PS1=rea""dy'
zpty -r shell seen '*ready*'
for line in $@[2,-1]; do
  zpty -w -n shell $line$'\t\C-t'
  zpty -r shell seen '*saved*'
done
zpty -d shell
cat completed
rm completed
