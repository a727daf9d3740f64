{ local: *5torch2nn*; };
